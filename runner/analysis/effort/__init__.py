"""How much more a group should be measured."""
