-- A sparse key beside a string key.
-- $top: 10 | 20 | 5 | 15
select user_id, search_phrase, count(*) as views
from clicks
group by user_id, search_phrase
order by views desc, user_id, search_phrase
limit $top
