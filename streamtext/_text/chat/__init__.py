"""Chats: `forms` finds a row's messages, `template` writes them out and `ids` tokenizes that."""
