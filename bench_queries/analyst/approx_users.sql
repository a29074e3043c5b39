-- Estimated monthly users in each country.
select date_trunc('month', ts) as month, country, approx_count_distinct(user_id) from events group by all order by 1, 2
