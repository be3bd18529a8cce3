"""The vocabulary that token files are written in."""

VOCABULARY = 50257
END_OF_TEXT = 50256
