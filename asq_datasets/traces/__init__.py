"""The one form that every source is read into."""
