"""What a trained model gives its user: predictions, links, vectors and pictures."""
