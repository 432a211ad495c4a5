"""The demo: parse some text, train a small encoder on it, and show what it learned beside an untrained copy."""
