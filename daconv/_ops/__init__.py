"""What lies between the public calls and the kernels. Each operator has one file."""
