"""All of `best`: its candidates, the stages in which they enter, their race, and what is handed over."""
