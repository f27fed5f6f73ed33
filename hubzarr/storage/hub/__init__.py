"""A dataset repo on the Hugging Face Hub."""
