-- The most active users: sparse 64-bit keys.
-- $top: 10 | 20 | 5 | 15
select user_id, count(*) as views from clicks group by user_id order by views desc, user_id limit $top
