"""The neural gas: the paper's learner, and the variant that maps image errors to joint steps."""
