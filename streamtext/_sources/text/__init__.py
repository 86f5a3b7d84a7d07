"""What the text formats share: decoding, and dividing files into blocks of whole records."""
