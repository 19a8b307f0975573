"""What users stored with earlier releases."""
