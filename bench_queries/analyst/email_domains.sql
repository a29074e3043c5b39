-- Users by the domain of their address.
select lower(split_part(trim(email), '@', 2)) as domain, plan, count(*) from users group by all order by 1, 2
