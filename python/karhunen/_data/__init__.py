"""Users' arrays, tables and labels, in and out."""
