-- Distinct search phrases.
select count(distinct search_phrase) from clicks
