"""Speech and OCR: models that give scores for each frame, which CTC turns into text."""
