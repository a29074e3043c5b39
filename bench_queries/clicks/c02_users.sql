-- Distinct users.
select count(distinct user_id) from clicks
