"""How nodes talk: messages, and the connections that carry them."""
