"""What the whole deployment remembers together: merchants, BINs, entities and usual amounts."""
