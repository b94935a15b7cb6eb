"""What makes the book's stored tables and the shipped weights. Each takes hours."""
