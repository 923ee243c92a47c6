"""What joins the models to fairseq's trainer and search, and makes those fast."""
