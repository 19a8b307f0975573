"""Models, inputs and machines for the tests."""
