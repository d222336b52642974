"""Problems as formulas: pieces, losses, metrics, substitution and symbolic derivatives."""
