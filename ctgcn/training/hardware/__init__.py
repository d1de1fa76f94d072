"""The devices and hosts at hand, and how folds are spread over them."""
