"""From data as users hold it to arrays that the core can borrow."""
