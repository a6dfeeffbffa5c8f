import numpy as np


def mixed(states):
    return np.array([[0.2, 0.8], [0.6, 0.4], [0.5, 0.5]])[np.ravel(states).astype(int)]


def first(observations):
    rows = observations["place"] if isinstance(observations, dict) else observations
    return np.zeros(len(rows), int)


def brake(observations):
    return -0.5 * observations[:, 1:]


def halve(context):
    return context[:, 0] / 2


def coin(boards):
    return np.full((len(boards), 3), 1 / 3)
