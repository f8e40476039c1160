"""Who may use the API, how much of it, and the record of what they did."""
