"""Cross-fitted models of the outcome and of the logger's choice, for doubly robust estimates."""
