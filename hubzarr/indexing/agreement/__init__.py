"""What must agree between stores that are joined or appended, and what differs between them."""
