"""Programs written against earlier releases, and the scripts that recorded what they gave."""
