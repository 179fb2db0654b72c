"""Camera motion estimation from the optical flow of the background."""
