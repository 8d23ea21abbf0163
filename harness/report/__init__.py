"""The terminal summary, figures, page and exports, all made from stored records alone."""
