"""Small models fitted on an encoder's frozen layers, which show how much syntax those hold."""
