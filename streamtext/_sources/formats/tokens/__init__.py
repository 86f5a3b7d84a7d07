"""Files of token ids. Each format says where its ids lie, and where its documents end."""
