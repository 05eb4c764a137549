"""What people read and other tools take: tables, the HTML page and exports."""
