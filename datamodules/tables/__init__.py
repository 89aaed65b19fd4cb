"""What all readers of tables share: files in, encoded columns out."""
