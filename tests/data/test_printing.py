from ivope.data.printing import printing_to_stderr


def test_stdout_comes_back_when_redirects_overlap(capsys):
    first, second = printing_to_stderr(), printing_to_stderr()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    print("noise")
    second.__exit__(None, None, None)
    print("result")
    assert capsys.readouterr() == ("result\n", "noise\n")
