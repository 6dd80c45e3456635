"""Images to train on and fully sampled k-space to evaluate on, from the files a site has."""
