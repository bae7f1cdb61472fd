"""Callbacks for frameworks that own the loop. The core imports none of them."""
