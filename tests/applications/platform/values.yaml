# Whether to render the second release, which changes, adds and drops things.
upgraded: false
