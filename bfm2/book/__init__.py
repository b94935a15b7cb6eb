"""What the chapters share: profiles, figures and display. Not for use outside them."""
