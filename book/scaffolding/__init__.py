"""What the chapters share: profiles, figures and display. It is not installed."""

import warnings

# pooch imports a widget progress bar, whose complaint would print a local path.
warnings.filterwarnings("ignore", "IProgress not found")
