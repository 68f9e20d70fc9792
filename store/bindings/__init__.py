"""A typed method for each script. The script's header says what it does, and this says what it takes."""
