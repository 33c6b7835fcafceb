"""What a person or the firmware receives."""
