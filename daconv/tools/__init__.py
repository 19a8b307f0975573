"""What `python -m daconv` runs."""
