"""The objects that users hold: sessions, contexts and handles, and their blocking forms."""
