"""The networks, each defined once in torch. Importing any of them imports torch."""
