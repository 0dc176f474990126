"""What the frameworks' readers share."""
