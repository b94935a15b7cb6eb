"""The published book, and the scaffolding of its chapters."""
