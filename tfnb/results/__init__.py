"""What calls give back: each displays itself."""
