"""What RLFM, FOBFM and the context models share."""
