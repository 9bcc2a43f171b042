"""What a solution leaves behind to predict with, and its file format."""
