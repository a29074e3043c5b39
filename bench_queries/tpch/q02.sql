-- Minimum cost supplier.
-- $size: 15 | 38 | 4 | 27
-- $type: BRASS | STEEL | TIN | COPPER
-- $region: EUROPE | ASIA | AMERICA | MIDDLE EAST
select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
from part, supplier, partsupp, nation, region
where p_partkey = ps_partkey
    and s_suppkey = ps_suppkey
    and p_size = $size
    and p_type like '%$type'
    and s_nationkey = n_nationkey
    and n_regionkey = r_regionkey
    and r_name = '$region'
    and ps_supplycost = (
        select min(ps_supplycost)
        from partsupp, supplier, nation, region
        where p_partkey = ps_partkey
            and s_suppkey = ps_suppkey
            and s_nationkey = n_nationkey
            and n_regionkey = r_regionkey
            and r_name = '$region'
    )
order by s_acctbal desc, n_name, s_name, p_partkey
limit 100
