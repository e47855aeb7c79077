"""All that exists for the sake of dcd's commands and files, and of our own earlier releases."""
